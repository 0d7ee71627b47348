from edgestereo.cli.main import main

main(prog_name="edgestereo")
