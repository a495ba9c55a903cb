# The head's role. Ray's default one may not read the parameter that names the workers' image.
# Create it once for an account:
#   aws cloudformation deploy --stack-name flray --template-file deploy/aws/role.yaml \
#     --capabilities CAPABILITY_NAMED_IAM
Description: The role of a flray cluster's head
Resources:
  Role:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: "sts:AssumeRole"}
      Policies:
        - PolicyName: flray-head
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: Workers
                Effect: Allow
                Action:
                  - ec2:Describe*
                  - ec2:RunInstances
                  - ec2:StartInstances
                  - ec2:StopInstances
                  - ec2:TerminateInstances
                  - ec2:CreateTags
                Resource: "*"
              - Sid: Image
                Effect: Allow
                Action: ["ssm:GetParameters"]
                Resource: arn:aws:ssm:*::parameter/aws/service/*
              - Sid: FirstSpotInstanceOfTheAccount
                Effect: Allow
                Action: ["iam:CreateServiceLinkedRole"]
                Resource: "*"
                Condition: {StringEquals: {"iam:AWSServiceName": spot.amazonaws.com}}
              - Sid: Store
                Effect: Allow
                Action: ["ec2:CreateVolume", "ec2:AttachVolume", "ec2:CreateSnapshot"]
                Resource: "*"
  Profile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      InstanceProfileName: flray-head
      Roles: [{Ref: Role}]
