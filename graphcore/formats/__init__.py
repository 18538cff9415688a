"""Files: checkpoints and published weights, in safetensors."""
