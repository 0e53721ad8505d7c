"""From a table of chest X-rays to figures for a radiologist.

python examples/chest_xray_study.py scans.csv [OUTPUT_FOLDER]

The table has the columns `path`, `label` (NORMAL or PNEUMONIA) and `patient`.
"""

import sys
from pathlib import Path

import hxzoo

PRESET = "bcos_resnet18_real_imagenet"


def study(table, output="study", preset=PRESET, image_size=160, folds=5, epochs=3):
    output = Path(output)
    scans = hxzoo.data.load(table, group_column="patient")
    development, test = scans.hold_out(0.2)  # no split parts a patient

    def new_model():
        model = hxzoo.from_preset(preset, class_names=scans.class_names, image_size=image_size)
        model.recipe.sensitivity = {"PNEUMONIA": 0.95}  # reached on validation images
        return model

    # How well does the method do? Each image is answered by a model that never saw its patient.
    out_of_fold = hxzoo.metrics.cross_validate(new_model, development, folds, epochs=epochs)
    out_of_fold.write_csv(output / "out_of_fold.csv")
    print("Out of fold:", out_of_fold.scores())

    # The model to keep, with its calibration and its operating point, on the test patients.
    model = new_model()
    model.fit(development, validation_split=0.2, epochs=epochs)
    model.save_to_preset(output / "model", limits=["Not for clinical use."])
    answers = hxzoo.metrics.predictions(model, test)
    answers.write_csv(output / "test.csv")
    scores = answers.scores()
    scores.plot().savefig(output / "curves.png")
    print("Test:", scores, model.reliability.describe(model.class_names), sep="\n")

    # Overlays in the scans' own proportions, on one scale, and the report.
    some = test.take(slice(None, None, max(test.num_examples // 4, 1)))
    model.explain(some).save(output / "overlays.png")
    hxzoo.report.write_html(model, test, output / "report.html", "Pneumonia in chest X-rays")
    return scores


if __name__ == "__main__":
    study(*sys.argv[1:3])
