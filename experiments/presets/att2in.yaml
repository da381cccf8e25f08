# Att2in (Rennie et al. 2017), with embedded regions as in ImageCaptioning.pytorch's Att2in2, whose CIDEr is
# reported as 119.5 after self-critical training. The training settings are those of fc.yaml.
preset: fc
method: att2in
