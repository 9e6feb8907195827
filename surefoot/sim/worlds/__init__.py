"""What a robot moves in: terrains, generated race tracks, and the two tracks that we ship."""
