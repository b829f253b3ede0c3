"""Trains the classifier that digits.c runs, and writes it with held-out images to digits.bin.

Needs scikit-learn. The images are scikit-learn's copy of "Optical Recognition of Handwritten
Digits" by E. Alpaydin and C. Kaynak (1998), UCI Machine Learning Repository, CC BY 4.0:
https://archive.ics.uci.edu/dataset/80/optical+recognition+of+handwritten+digits
"""

from pathlib import Path

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

HIDDEN = 64
HELD_OUT = 360
BLACK = 16


def main() -> None:
    images, labels = load_digits(return_X_y=True)
    train_images, test_images, train_labels, test_labels = train_test_split(
        images, labels, test_size=HELD_OUT, stratify=labels, random_state=0
    )
    model = MLPClassifier([HIDDEN], max_iter=1000, random_state=0)
    model.fit(train_images / BLACK, train_labels)
    correct = (model.predict(test_images / BLACK) == test_labels).sum()
    print(f"{correct} of {HELD_OUT} held-out digits are right in f64")

    # The fields of struct digits_file, in order.
    fields = []
    for weights, bias in zip(model.coefs_, model.intercepts_, strict=True):
        fields += [weights.T.astype("<f2"), bias.astype("<f2")]
    fields += [test_images.astype("u1"), test_labels.astype("u1")]
    Path(__file__).with_name("digits.bin").write_bytes(b"".join(f.tobytes() for f in fields))


if __name__ == "__main__":
    main()
