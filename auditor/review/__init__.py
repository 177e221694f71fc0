"""Changes under review: what is new in them, and the comments on GitHub and GitLab."""
