"""Paper A: graph convolution with a BiLSTM, a vision transformer beside them, and a shallow head on both."""
