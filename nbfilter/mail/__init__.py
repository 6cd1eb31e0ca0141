"""Reading and marking mail: pure functions from bytes to features and back to bytes."""
