"""MkDocs hooks that bring the files around `docs/` into the site, so that the same links hold."""

from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
OUTSIDE = ["CHANGELOG.md", "NOTICE", "examples/*.py", "presets/*/README.md", "presets/*/*.jpg"]


def on_files(files, config):
    paths = {str(p.relative_to(ROOT)): p for pattern in OUTSIDE for p in ROOT.glob(pattern)}
    for name, path in (paths | {"index.md": ROOT / "README.md"}).items():
        files.append(File(name, None, config.site_dir, config.use_directory_urls))
        files.get_file_from_path(name).abs_src_path = str(path)
    return files


def on_page_markdown(markdown, page, **_):
    if "/" in page.file.src_uri:
        return markdown
    return markdown.replace("](../", "](").replace("](docs/", "](")
