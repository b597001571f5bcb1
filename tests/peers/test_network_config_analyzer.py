from lab import agreement


def test_the_matrix_agrees_with_network_config_analyzer():
    tally = agreement.with_nca(range(20))
    assert tally.disagreements == [] and tally.open > 200 and tally.closed > 200
