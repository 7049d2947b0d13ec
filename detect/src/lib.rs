//! Detecting how a checkout is set up and tested.
