"""Paper B: recurrent networks with attention, a dense network, and two kinds of BERT."""
