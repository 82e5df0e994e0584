"""Calls to AWS. Each failure becomes the ProviderError that says whether anything may have changed."""

import asyncio
import logging
import os
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import msgspec

from kubestow.api.errors import InputError
from kubestow.api.text import printable
from kubestow.autoscaler.clocks import Clock
from kubestow.autoscaler.provider import Busy, NoAnswer, ProviderError
from kubestow.kube.backoff import Backoff

T = TypeVar("T")

_THROTTLED = ("Throttling", "ThrottlingException", "RequestLimitExceeded", "TooManyRequestsException")
_CONTENDED = ("ScalingActivityInProgress", "ResourceContention")
_READ_ATTEMPTS = 3
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 1, 60


class _Pause(NamedTuple):
    until: float
    backoff: Backoff
    reason: str


class AwsClient:
    def __init__(self, clock: Clock) -> None:
        """The SDK finds the credentials. It does not read AWS_REGION, which Cluster Autoscaler's users set."""
        try:
            import boto3
            from botocore import exceptions
            from botocore.config import Config
        except ImportError:
            raise InputError("--cloud-provider=aws needs boto3: install kubestow[aws]") from None
        # With --log-level=all it would log session tokens and user data.
        logging.getLogger("botocore").setLevel(logging.WARNING)
        self._clock = clock
        self._pauses: dict[str, _Pause] = {}
        """By operation, as AWS throttles them apart."""
        try:
            session = boto3.Session(region_name=os.environ.get("AWS_REGION") or None)

            def client(service: str, attempts: int) -> Any:
                retries = {"mode": "standard", "total_max_attempts": attempts}
                return session.client(service, config=Config(connect_timeout=5, read_timeout=20, retries=retries))

            self._readers = {service: client(service, _READ_ATTEMPTS) for service in ("autoscaling", "ec2", "eks")}
            # Neither write has an idempotency token, so the SDK must not send one again.
            self._writer = client("autoscaling", 1)
        except exceptions.NoRegionError:
            raise InputError("--cloud-provider=aws needs a region: set AWS_REGION") from None
        except (exceptions.BotoCoreError, ValueError) as error:
            raise InputError(f"--cloud-provider=aws: {error}") from None
        self.region: str = self._writer.meta.region_name

    async def read(self, service: str, operation: str, key: str, kind: type[T], **parameters: Any) -> T:
        """The answer's member `key`, from all of its pages."""
        client = self._readers[service]

        def fetch() -> T:
            if client.can_paginate(operation):
                answer = client.get_paginator(operation).paginate(**parameters).build_full_result()
            else:
                answer = getattr(client, operation)(**parameters)
            return msgspec.convert(answer.get(key, []), kind)

        return await self._call(client.meta.method_to_api_mapping[operation], fetch)

    async def write(self, operation: str, **parameters: Any) -> None:
        name = self._writer.meta.method_to_api_mapping[operation]
        await self._call(name, lambda: getattr(self._writer, operation)(**parameters))

    async def _call(self, operation: str, call: Callable[[], T]) -> T:
        from botocore import exceptions
        from botocore.parsers import ResponseParserError

        if (pause := self._pauses.get(operation)) and self._clock.monotonic() < pause.until:
            raise Busy(pause.reason)
        try:
            answer = await asyncio.to_thread(call)
        except exceptions.ClientError as error:
            details, status = error.response.get("Error", {}), error.response["ResponseMetadata"]["HTTPStatusCode"]
            code = details.get("Code") or status
            if code in _THROTTLED or status == 429:
                raise self._pause(operation, f"AWS throttles {operation}") from None
            kind = Busy if code in _CONTENDED else NoAnswer if status >= 500 or status == 408 else ProviderError
            raise kind(printable(f"{operation}: {code}: {details.get('Message')}"[:500])) from None
        except (
            exceptions.EndpointConnectionError,
            exceptions.ConnectTimeoutError,
            exceptions.NoCredentialsError,
        ) as error:  # nothing was sent
            raise self._pause(operation, f"{operation}: {error}") from None
        except (exceptions.BotoCoreError, msgspec.ValidationError) as error:
            raise NoAnswer(f"{operation}: {error}") from None
        except ResponseParserError:  # it quotes the answer, which may hold user data
            raise NoAnswer(f"{operation}: the answer cannot be parsed") from None
        self._pauses.pop(operation, None)
        return answer

    def _pause(self, operation: str, reason: str) -> Busy:
        last = self._pauses.get(operation)
        backoff = last.backoff if last else Backoff(_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS)
        self._pauses[operation] = _Pause(self._clock.monotonic() + backoff.delay(), backoff, reason)
        return Busy(reason)
