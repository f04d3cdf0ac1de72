"""One face attribute of Amazon Rekognition's DetectFaces, as a classifier of two classes."""

import io
from typing import Any

from numpy.typing import NDArray
from PIL import Image

from mootcourt.crypto.digest import digest
from mootcourt.errors import InputError, first_line, look_up, optional, reading
from mootcourt.models.card import Card
from mootcourt.models.sources.answers import Answer
from mootcourt.models.sources.opened import Opened
from mootcourt.models.sources.remote import TIMEOUT, QueryError, Remote

# Each key of the reply, with the name that asks for it.
ATTRIBUTES = {
    "Gender": "GENDER",
    "Smile": "SMILE",
    "Eyeglasses": "EYEGLASSES",
    "Sunglasses": "SUNGLASSES",
    "Beard": "BEARD",
    "Mustache": "MUSTACHE",
    "EyesOpen": "EYES_OPEN",
    "MouthOpen": "MOUTH_OPEN",
    "FaceOccluded": "FACE_OCCLUDED",
}
_LEAST_SIDE, _MOST_BYTES = 80, 5 * 2**20
_BUSY = ("ThrottlingException", "ProvisionedThroughputExceededException", "InternalServerError")
_OF_THE_IMAGE = ("InvalidImageFormatException", "ImageTooLargeException", "InvalidParameterException")


class Rekognition:
    dtype = "uint8"
    batch = 1
    max_queries = 30_000  # Each is billed.

    def __init__(self, attribute: str, timeout: float) -> None:
        boto3, self._errors = optional("boto3", "aws"), optional("botocore.exceptions", "aws")
        from botocore.config import Config

        # `Remote` makes the further attempts, so that the budget counts them.
        config = Config(
            connect_timeout=timeout, read_timeout=timeout, retries={"mode": "standard", "total_max_attempts": 1}
        )
        try:
            self._client = boto3.Session().client("rekognition", config=config)
        except self._errors.BotoCoreError as error:
            raise InputError(f"cannot use Rekognition: {first_line(error)}") from None
        self._attribute = attribute
        self.identity = f"{self._client.meta.endpoint_url} {attribute}"

    def ask(self, inputs: NDArray[Any]) -> list[Answer]:
        return [self._answer(self._faces(_png(image))) for image in inputs]

    def _faces(self, picture: bytes) -> Any:
        try:
            return self._client.detect_faces(Image={"Bytes": picture}, Attributes=[ATTRIBUTES[self._attribute]])
        except self._errors.ClientError as error:
            code, status = error.response["Error"].get("Code"), error.response["ResponseMetadata"]["HTTPStatusCode"]
            if not (passing := code in _BUSY or status >= 500 or status == 429) and code not in _OF_THE_IMAGE:
                raise InputError(f"Rekognition refuses the request: {code}") from None
            raise QueryError(str(code), passing=passing, of_the_images=False) from None
        except (self._errors.ConnectionError, self._errors.HTTPClientError) as error:
            raise QueryError(type(error).__name__, passing=True, of_the_images=False) from None
        except self._errors.BotoCoreError as error:
            raise InputError(f"cannot use Rekognition: {first_line(error)}") from None

    def _answer(self, reply: Any) -> Answer:
        """For the largest face. The service gives its answer, and its confidence in that answer."""

        def area(face: Any) -> float:
            box = face.get("BoundingBox", {})
            return float(box.get("Width", 0) * box.get("Height", 0))

        if not reply.get("FaceDetails"):
            return None
        with reading("Rekognition's reply"):
            found = max(reply["FaceDetails"], key=area)[self._attribute]
            sure = min(1.0, max(0.500001, found["Confidence"] / 100))  # The answer stands, however unsure.
            return [1 - sure, sure] if found["Value"] in ("Male", True) else [sure, 1 - sure]


def _png(pixels: NDArray[Any]) -> bytes:
    """A small image is enlarged by whole pixels, which changes no value."""
    picture, content = Image.fromarray(pixels), io.BytesIO()
    factor = -(-_LEAST_SIDE // min(picture.size))
    picture.resize((picture.width * factor, picture.height * factor), Image.Resampling.NEAREST).save(content, "PNG")
    if content.tell() > _MOST_BYTES:
        raise InputError(
            f"Rekognition takes 5 MB, and an image of {picture.width}×{picture.height} is more; lower --size"
        )
    return content.getvalue()


def open_rekognition(attribute: str, card: Card) -> Opened:
    attribute = look_up("attribute", attribute.replace("_", ""), {name.lower(): name for name in ATTRIBUTES})
    service, name = Rekognition(attribute, card.timeout or TIMEOUT), f"rekognition:{attribute.lower()}"
    classes = ("Female", "Male") if attribute == "Gender" else ("no", "yes")
    return Opened(
        name=name,
        form="remote",
        digest=digest(service.identity),
        runtime=Remote(service, name, 1, card.max_queries),
        dims=(None, None, 3),
        card=Card(range=(0, 255), layout="NHWC", classes=classes, output="probabilities"),
        quantization="unknown",
    )
