"""Yottixel's mosaics and barcodes (Kalra et al., 2020).

Yottixel is patented (US 10,628,736 B2), and its authors reserve commercial use to Huron Digital
Pathology. Nothing outside this subpackage depends on it.
"""
