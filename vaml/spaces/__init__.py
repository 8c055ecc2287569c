"""Gymnasium's spaces, as models see them and as files store them."""

from vaml.spaces.codec import Codec, action_codec, observation_codec
from vaml.spaces.descriptions import build_space, describe_space
from vaml.spaces.latent import Latent
from vaml.spaces.logged import Categories, Labels, Record, has_labels
from vaml.spaces.window import Window

__all__ = [
    "Categories",
    "Codec",
    "Labels",
    "Latent",
    "Record",
    "Window",
    "action_codec",
    "build_space",
    "describe_space",
    "has_labels",
    "observation_codec",
]
