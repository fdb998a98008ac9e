"""Work spread over a Ray cluster. Ray is imported only by connecting to one."""
