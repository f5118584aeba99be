"""The record, with all of its SQL, and the clinical rules that every entry point shares."""
