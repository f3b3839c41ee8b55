"""The hospital: cached features, adaptation and the ClientApp."""
