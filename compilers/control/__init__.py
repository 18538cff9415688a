"""Loops and branches: how they are built, differentiated, tidied and unrolled."""
