"""Operations on a running stack: diagnostics, session setups, subscriptions and reporting."""
