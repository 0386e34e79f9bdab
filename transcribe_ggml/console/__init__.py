"""What every command shares: its log, its signals and its standard streams."""
