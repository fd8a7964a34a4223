//! Owning wrappers over the public verbs API.
