"""The former path of `reconciler.api.pods.shape`, for programs that call `Engine`."""

from reconciler.api.pods.shape import Shape, shape_of

__all__ = ["Shape", "shape_of"]
