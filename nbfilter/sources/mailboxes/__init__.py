"""Users' whole mailboxes, as `sync` and `retract` see them."""
