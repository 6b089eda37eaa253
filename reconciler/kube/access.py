"""How to reach a cluster, as plain data that can be sent to an actor."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ServiceAccount:
    """Where a pod finds the API server, and the files that it reaches it with."""

    # The values of the variables from which `server` was made.
    environment: tuple[str | None, ...]
    server: str
    authority_file: str
    token_file: str


@dataclass(frozen=True)
class Access:
    """Which kubeconfig and context to use, and how fast requests may be sent."""

    # None means $KUBECONFIG, then the pod's service account, then ~/.kube/config.
    kubeconfig: str | None = None
    context: str | None = None
    # The client-side rate limit of each client, and so of each actor.
    qps: float = 500.0
    burst: int = 1000
    # Whether a credential plugin may use this process's terminal. The controller's never may.
    terminal: bool = False
    # The pod's, if it has been found already. It counts only where no kubeconfig does.
    service_account: ServiceAccount | None = None


@dataclass(frozen=True)
class Timeouts:
    """How many seconds a client waits for the API server, and how often it tries a request."""

    connect: float = 10.0
    request: float = 60.0
    # The server is asked to end each watch after this long; one silent for `grace` longer is dead.
    watch: float = 25.0
    grace: float = 10.0
    attempts: int = 5
