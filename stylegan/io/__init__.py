"""Files, wherever they lie: writing them atomically, locks, downloads, stores, and the trees that they hold."""
