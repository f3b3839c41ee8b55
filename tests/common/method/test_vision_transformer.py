import torch
from timm.models.vision_transformer import Block

from locum.common.method.seeding import seeded
from locum.common.method.vision_transformer import class_token_after


@torch.no_grad()
def test_the_class_token_is_that_of_the_whole_block():
    with seeded(0):
        block, tokens = Block(48, 3, qkv_bias=True, init_values=1), torch.randn(5, 17, 48)
        for parameter in block.parameters():
            parameter.normal_(std=0.4)
    torch.testing.assert_close(
        class_token_after(block, tokens), block(tokens)[:, :1], atol=1e-4, rtol=1e-4
    )
