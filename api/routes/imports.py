"""Past sweeps."""

from fastapi import APIRouter

router = APIRouter(tags=["imports"])
