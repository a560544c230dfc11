"""Turn texts, images and waveforms into the tensors that a checkpoint takes."""
