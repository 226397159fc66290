"""GPU readings from Prometheus, where NVIDIA's DCGM exporter labels each GPU with its job."""

import math
import ssl
from pathlib import Path

import httpx

from schedulers.errors import Unavailable
from schedulers.readings import Sample

POINTS = 300


class Prometheus:
    def __init__(
        self, url: str, job_label: str, *, token_file: Path | None = None, ca_file: Path | None = None
    ) -> None:
        self._url, self._label = url.rstrip("/"), job_label
        self._token_file, self._ca_file = token_file, ca_file

    def of_job(self, record_id: str, since: float, until: float) -> list[Sample]:
        chosen = f'{{{self._label}="{int(record_id)}"}}'
        load = self._range(self._load("avg", chosen), since, until).get(record_id, {})
        memory = self._range(f"sum by ({self._label}) (DCGM_FI_DEV_FB_USED{chosen})", since, until).get(record_id, {})
        return [Sample(at, load.get(at), memory.get(at)) for at in sorted({*load, *memory})]

    def busiest_of_all(self, since: float, until: float) -> dict[str, list[Sample]]:
        """For every job, the highest load of any of its GPUs in each minute."""
        query = self._load("max", f'{{{self._label}!=""}}', "max_over_time({}[1m])")
        found = self._range(query, since, until, step=min(60, max(until - since, 30) / 10))
        return {job: [Sample(at, busiest=load) for at, load in points.items()] for job, points in found.items()}

    def _load(self, across: str, chosen: str, over_time: str = "{}") -> str:
        """A MIG slice has no utilisation, but does have the profiling metric."""
        cards, slices = (
            over_time.format(f"DCGM_FI_{name}{chosen}") for name in ("DEV_GPU_UTIL", "PROF_GR_ENGINE_ACTIVE")
        )
        return f"{across} by ({self._label}) ({cards}) or 100 * {across} by ({self._label}) ({slices})"

    def _range(self, query: str, since: float, until: float, step: float = 0) -> dict[str, dict[float, float]]:
        asked = {
            "query": query,
            "start": since,
            "end": max(until, since),
            "step": step or max((until - since) / POINTS, 1),
        }
        try:
            headers = {"Authorization": f"Bearer {self._token_file.read_text().strip()}"} if self._token_file else {}
            trust = ssl.create_default_context(cafile=self._ca_file)
            reply = httpx.post(
                f"{self._url}/api/v1/query_range",
                data=asked,
                headers=headers,
                verify=trust,
                timeout=15,
                trust_env=False,
            )
            found = reply.raise_for_status().json()["data"]["result"]
            return {
                each["metric"][self._label]: {
                    at: float(value) for at, value in each["values"] if math.isfinite(float(value))
                }
                for each in found
            }
        except (httpx.HTTPError, OSError, ValueError, KeyError) as error:
            raise Unavailable(f"Prometheus did not answer: {error}") from error
