"""Work on recorded traffic: detecting, measuring windows and flows, scoring, and writing simulations."""
