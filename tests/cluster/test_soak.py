from contextlib import closing

from lab.soak import Soak


def test_a_short_seed_of_faults_breaks_no_promise(plane, tmp_path):
    with closing(Soak(plane, tmp_path, seed=1)) as soak:
        soak.run(60)
        soak.converge()
        assert soak.violations == [] and soak.done["versions checked"] > 10

        # The checks themselves must be able to fail.
        (agents,) = (policy for ref, policy in plane.policies().items() if ref.name.startswith("agents"))
        del agents["spec"]["egress"][-1]["to"][0]["ipBlock"]["except"][-2]
        assert "too wide" in soak.faults_in(agents)[0]
        agents["spec"]["egress"] = []
        assert soak.faults_in(agents) == ["it does not allow a remembered address"]
