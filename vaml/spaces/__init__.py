"""Gymnasium's spaces, as models see them and as files store them."""

from vaml.spaces.codec import Codec, action_codec
from vaml.spaces.descriptions import build_space, describe_space

__all__ = ["Codec", "action_codec", "build_space", "describe_space"]
