//! Job files: parsing, checking and planning.
