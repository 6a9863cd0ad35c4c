"""Run a study on a Dask cluster. For one on other machines, only the address changes."""

from distributed import LocalCluster

from slstd_agents.harness.studies import compare

if __name__ == "__main__":
    with LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None) as cluster:
        results = compare(
            "CartPole-v1",
            ["fitted-q", "slstd-q"],
            seeds=5,
            steps=5_000,
            scheduler=cluster.scheduler_address,
            out="runs/example_dask",
        )
    print(results)
