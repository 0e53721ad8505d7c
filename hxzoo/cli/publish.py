"""Upload a preset, or the whole zoo, to the Hugging Face hub."""

import argparse

import hxzoo
from hxzoo.presets import hub
from hxzoo.presets.publishing import own_account
from hxzoo.saving.record import read_verified


def add_arguments(parser: argparse.ArgumentParser) -> None:
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("preset", nargs="?", help="a folder, or a shipped preset's name")
    what.add_argument("--all", action="store_true", help="every shipped preset")
    parser.add_argument("address", nargs="?", help="hf://org/name (hf://ACCOUNT/the preset's name)")
    parser.add_argument("--account", help="a user or an organisation (that of your token)")
    seen = parser.add_mutually_exclusive_group()
    seen.add_argument(
        "--public", action="store_true", help="new repositories are private otherwise"
    )
    seen.add_argument("--private", action="store_true", help="refuse a repository that is public")


def run(args: argparse.Namespace) -> None:
    if args.address and args.account:
        raise ValueError("Give an address or --account, not both.")
    presets = (
        [record.name for record in hxzoo.presets.shipped_presets()] if args.all else [args.preset]
    )
    names = [read_verified(hxzoo.presets.locate(preset))[0].name for preset in presets]
    account = args.address or args.account or own_account()
    private = args.private if args.private or args.public else None
    for preset, name in zip(presets, names, strict=True):
        address = args.address or f"{hub.SCHEME}{account}/{name}"
        print(hxzoo.upload_preset(address, preset, private=private), flush=True)
