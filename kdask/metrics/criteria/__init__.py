"""The criteria, one per module. Each scores the candidates and selects a k of its own."""
