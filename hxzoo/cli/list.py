"""List the presets."""

import argparse

import hxzoo


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pattern", nargs="?", default="*", help="a wildcard, such as '*tiny*'")


def run(args: argparse.Namespace) -> None:
    records = hxzoo.list_presets(args.pattern)
    if not records:
        raise ValueError(f"No preset matches {args.pattern!r}. Try '*{args.pattern.strip('*')}*'.")
    width = max(len(record.name) for record in records)
    print(f"{'name':{width}}   params  accuracy")
    for record in records:
        score = "" if record.pretrained else "no weights"
        if record.accuracy is not None:
            score = f"{record.accuracy:.2%} on {record.split}"
        print(f"{record.name:{width}}  {record.params / 1e6:6.2f}M  {score}".rstrip())
    if theirs := [record for record in records if record.name.startswith("bcos://")]:
        print(f"\nbcos:// is downloaded when first used. {theirs[0].terms}")
