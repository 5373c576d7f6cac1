"""Cases whose results do not depend on the speed of the machine."""
