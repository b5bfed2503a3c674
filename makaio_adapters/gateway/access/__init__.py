"""Who may do what: checking a request's origin and token, and what each role may see and answer."""
