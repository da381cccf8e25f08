# Up-Down+HSG (Wu and Mooney 2019). Published CIDEr: 113.9, then 124.0.
preset: updown
method: updown-hsg
