"""Filling in what Hydra's Ray launcher leaves open, from what the cluster has."""

from typing import Any, cast

from omegaconf import OmegaConf

from mil.errors import InputError
from slidebench.launch.pool import Needs, Pool


class Ray(Pool):
    remote = True

    def size(self, needs: Needs, gpu: bool) -> tuple[int, int]:
        import ray

        try:
            ray.init(
                **cast(Any, OmegaConf.to_container(self.settings.ray.init, resolve=True)),
                ignore_reinit_error=True,
            )
        except ConnectionError as error:
            raise InputError(
                f"Ray cannot be reached: {error} Check hydra.launcher.ray.init.address."
            ) from error
        OmegaConf.set_struct(job := self.settings.ray.remote, False)
        total = ray.cluster_resources()
        if job.get("num_gpus") is None:
            job.num_gpus = 1 / self.per_gpu if gpu and total.get("GPU") else 0
        if job.get("num_cpus") is None:
            job.num_cpus = int(
                max(min(needs.cores, max(node["Resources"].get("CPU", 0) for node in ray.nodes())), 1)
            )
        self.most_jobs = self.master.cluster.max_jobs
        room = [
            total.get(kind, 0) // each
            for kind, each in (("CPU", job.num_cpus), ("GPU", job.num_gpus))
            if each
        ]
        at_once = max(int(min(room, default=1)), 1)
        return at_once, int(at_once * job.num_cpus)
