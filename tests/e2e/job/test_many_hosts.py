from many_hosts import simulate


def test_one_keeper_adds_up_a_thousand_hosts_and_names_the_guilty_one(spotter):
    spotter.prefix = ["prlimit", "--nofile=64", *spotter.prefix]
    assert simulate(spotter, hosts=1000, seconds=1).events == 5000
    answer = spotter.describe("many")
    phases = [item["Status"] for item in answer["SecondaryStatusTransitions"]]
    assert phases == ["Pending", "Downloading", "Training", "Failed"]
    assert answer["Spotter"]["Diagnosis"]["Host"] == "algo-751"
