"""Presets: folders that hold a model, its record and its card. Listing them loads no backend."""

from hxzoo.presets.catalogue import list_presets, locate
from hxzoo.presets.loading import from_preset, measure
from hxzoo.presets.publishing import upload_preset
from hxzoo.saving import card
from hxzoo.saving.record import Record
from hxzoo.saving.writing import save_to_preset

__all__ = [
    "Record",
    "card",
    "from_preset",
    "list_presets",
    "locate",
    "measure",
    "save_to_preset",
    "upload_preset",
]
