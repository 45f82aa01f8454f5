"""The detectors of torchvision, from a loaded model or rebuilt from saved weights."""
