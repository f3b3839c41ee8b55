"""Secure aggregation: the server learns the sum of several sites' values, and no site's own.

This is the double masking of Bonawitz et al., "Practical Secure Aggregation for Privacy-Preserving
Machine Learning" (CCS 2017). Each site hides its values under one mask for each other site, and
under a mask of its own. The pairs' masks cancel in the sum.

    1. offer    each site signs a fresh public key, and says what its values are and need
    2. mask     given the offers of a sum, it checks them, and sends its masked values
    3. reveal   once the server has them all, it hands over the key of its own mask

The paper goes on to recover the masks of a site that is lost. That is left out, since a sum without
that site is the very thing that would give it away. So a pair's mask is never lifted, and a sum
opens only if every one of its sites takes the last step. Until then nothing has been given away.
"""
