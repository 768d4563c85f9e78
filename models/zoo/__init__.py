"""Recipes for real pretrained models. Each writes an ONNX file and returns a realistic input."""
