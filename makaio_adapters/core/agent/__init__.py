"""A loaded session: the requests to it, its lifecycle, and the task that runs its turns."""
