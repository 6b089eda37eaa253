"""Kubernetes access. The only importer of kubernetes-asyncio."""
