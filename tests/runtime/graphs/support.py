from edgestereo.runtime.graphs import steps


def spoil_graph_depth(monkeypatch):
    """Make each new graph's depth 1% too large, as a faulty compiler might."""
    masked_depth = steps.masked_depth

    def spoilt(maps):
        depth_m, too_near = masked_depth(maps)
        return depth_m * 1.01, too_near

    monkeypatch.setattr(steps, "masked_depth", spoilt)
