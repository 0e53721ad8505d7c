"""Presets: folders that hold a model, its record and its card. Listing them loads no backend."""

from hxzoo.presets.catalogue import list_presets, locate, shipped_presets
from hxzoo.presets.loading import from_preset, measure
from hxzoo.presets.publishing import upload_preset
from hxzoo.presets.sheet import add_sheet
from hxzoo.saving import card
from hxzoo.saving.record import Record
from hxzoo.saving.writing import describe, save_to_preset, update_record

__all__ = [
    "Record",
    "add_sheet",
    "card",
    "describe",
    "from_preset",
    "list_presets",
    "locate",
    "measure",
    "save_to_preset",
    "shipped_presets",
    "update_record",
    "upload_preset",
]
