"""What people and programs see of a training, an evaluation or a comparison."""
