//! A software model of the FastLinQ adapter.
